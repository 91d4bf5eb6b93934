"""Importing TensorFlow: quietly, and with as many threads as this process has CPUs."""

import os
from contextlib import suppress

from widerank_core.resources import usable_cpus

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import tensorflow as tf

# In a notebook TensorFlow may be running already, and its owner's choices stand.
with suppress(RuntimeError):
    tf.config.threading.set_intra_op_parallelism_threads(
        int(os.environ.get("TF_NUM_INTRAOP_THREADS", usable_cpus()))
    )
    tf.config.threading.set_inter_op_parallelism_threads(
        int(os.environ.get("TF_NUM_INTEROP_THREADS", min(4, usable_cpus())))
    )
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[:1], "GPU")

__all__ = ["tf"]
