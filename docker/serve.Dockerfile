# The service, without TensorFlow.
FROM python:3.11-slim-bookworm
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
WORKDIR /source
COPY . .
RUN pip install --constraint requirements.lock .
# The volumes take their owner from these folders.
RUN useradd --uid 10001 --create-home widerank && install -d -o widerank /models /secrets /logs
USER 10001
WORKDIR /home/widerank
ENV WIDERANK_STORE=/models WIDERANK_HOST=0.0.0.0
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=3s --start-period=10m \
    CMD ["python", "-c", "import http.client as h, os; p = os.environ.get('WIDERANK_PORT', ''); c = h.HTTPConnection('127.0.0.1', int(p) if p.isdigit() else 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["widerank", "serve"]
