# The one-shot trainer.
FROM python:3.11-slim-bookworm
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
WORKDIR /source
COPY . .
RUN pip install --constraint requirements.lock ".[train]"
# The same user as in the service's image, so that both can use the store.
RUN useradd --uid 10001 --create-home widerank && install -d -o widerank /models /logs
USER 10001
WORKDIR /home/widerank
ENV WIDERANK_STORE=/models
CMD ["sh", "/source/docker/train-once"]
