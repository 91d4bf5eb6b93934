"""Importing TensorFlow: quietly, and with as many threads as this process has CPUs."""

import os
import shutil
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

# On recent GPUs the default rounds products to 10 bits, and scores would then differ from the exported ones.
tf.config.experimental.enable_tensor_float_32_execution(False)


def device_in_use() -> str:
    if gpus := tf.config.get_visible_devices("GPU"):
        return (
            f"the GPU {tf.config.experimental.get_device_details(gpus[0]).get('device_name', gpus[0].name)}"
        )
    is_unused = shutil.which("nvidia-smi") and "CUDA_VISIBLE_DEVICES" not in os.environ
    return "the CPU" + ("; for an NVIDIA GPU, install widerank[cuda] (CUDA=1 with make)" if is_unused else "")


__all__ = ["device_in_use", "tf"]
