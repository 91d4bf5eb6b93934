# Two images: `serve`, without TensorFlow, and `train`. Libraries and code are separate layers, so a change of
# code installs no library again.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS installer
# Any value installs from docker/wheels alone, for a machine without a package index.
ARG OFFLINE
ENV VIRTUAL_ENV=/opt/widerank UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_CONSTRAINT=/source/requirements.lock \
    SOURCES="--find-links=/wheels ${OFFLINE:+--no-index}" PATH=/opt/uv/bin:$PATH
COPY docker/wheels /wheels
# hadolint ignore=SC2086,DL3013
RUN python -m venv /opt/uv && pip install --no-cache-dir $SOURCES uv==0.14.0 && uv venv "$VIRTUAL_ENV"
WORKDIR /source
COPY pyproject.toml requirements.lock ./

FROM installer AS code
COPY README.md ./
COPY core core
COPY export export
COPY service service
COPY training training
COPY widerank widerank
# hadolint ignore=SC2086
RUN uv pip install $SOURCES --no-deps .

FROM installer AS serving-libraries
# hadolint ignore=SC2086
RUN uv pip install $SOURCES --requirement pyproject.toml --extra bucket

FROM ${PYTHON_IMAGE} AS runtime
# One user in both images, so that both can use the store. The volumes take their owner from these folders.
RUN useradd --uid 10001 --create-home widerank && install -d -o widerank /models /secrets /logs /days
USER 10001
WORKDIR /home/widerank
ENV PATH=/opt/widerank/bin:$PATH PYTHONUNBUFFERED=1 WIDERANK_STORE=/models

FROM runtime AS serve
ENV WIDERANK_HOST=0.0.0.0
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=3s --start-period=10m \
    CMD ["python", "-c", "import http.client as h, os; p = os.environ.get('WIDERANK_PORT', ''); c = h.HTTPConnection('127.0.0.1', int(p) if p.isdigit() else 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["widerank", "serve"]
COPY --from=serving-libraries /opt/widerank /opt/widerank
COPY --from=code /opt/widerank /opt/widerank

FROM serving-libraries AS training-libraries
# hadolint ignore=SC2086
RUN uv pip install $SOURCES --requirement pyproject.toml --extra train

FROM runtime AS train
CMD ["train-once"]
COPY --from=training-libraries /opt/widerank /opt/widerank
COPY --from=code /opt/widerank /opt/widerank
COPY docker/train-once docker/train-daily /usr/local/bin/
