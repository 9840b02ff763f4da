# Added to compose.yaml: the CUDA image, and a worker for each GPU, which WORKERS must count. CORES is for each worker.
x-gpus: &gpus
  resources:
    reservations:
      devices:
        - { driver: nvidia, count: all, capabilities: [gpu] }

services:
  scheduler:
    build:
      context: .
      args: { TORCH: cu130 }

  # One container holds all workers, since they take the GPUs in turn by locks in their temporary folder.
  worker:
    command: >-
      dask worker tcp://scheduler:8786 --nworkers ${WORKERS:-1} --nthreads ${CORES:-8} --memory-limit 0 --no-dashboard
    deploy:
      <<: *gpus
      replicas: 1

  # It trains, and its loaders hand over batches in shared memory.
  client:
    shm_size: 8g
    deploy: *gpus
