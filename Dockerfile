# One image for the client (`curate`), the scheduler (`dask scheduler`) and the workers (`dask worker`).
#
#   docker build -t curate .                               CPU
#   docker build -t curate --build-arg TORCH=cu130 .       CUDA; run it with --gpus all --shm-size 8g
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

ENV PATH=/opt/curate/bin:$PATH PIP_NO_CACHE_DIR=1

# torch's CUDA builds bring their own CUDA libraries, so the base is the same.
ARG TORCH=cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/${TORCH}
RUN python3 -m venv /opt/curate && pip install --index-url "${TORCH_INDEX}" torch torchvision

# A CUDA build also gets FAISS, to search on the GPU.
ARG EXTRAS=s3
COPY . /src
RUN case "${TORCH}" in cu*) extras="${EXTRAS:+${EXTRAS},}faiss-gpu" ;; *) extras="${EXTRAS}" ;; esac \
    && pip install "/src[${extras}]" && rm -r /src \
    && useradd --create-home --uid 1000 curate \
    && install -d -o curate /data \
    && install -d -m 1777 /models

# With USER set and /models open to all, `docker run --user` may name any account.
ENV HF_HOME=/models HF_HUB_DISABLE_TELEMETRY=1 USER=curate
ENV DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED=False
VOLUME /models
USER 1000
WORKDIR /data
CMD ["curate", "--help"]
