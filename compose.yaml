# A scheduler and two workers, which see the folder DATA as /data:
#
#   export DATA=$PWD RUN_AS=$(id -u):$(id -g)
#   docker compose up --build --detach
#   docker compose run --rm client run --seed-set mine --pool web --budget 1000 --out runs/first \
#       --scheduler tcp://scheduler:8786
#
# For GPUs, put `-f compose.yaml -f compose.gpu.yaml` after `docker compose`.
#
# No port is published: whoever reaches a scheduler can run code on its workers.
x-curate: &curate
  image: curate
  pull_policy: never
  init: true
  user: ${RUN_AS:-1000:1000}
  volumes:
    - ${DATA:?set DATA to the folder with your images}:/data
    - models:/models
  environment: # passed on where they are set
    - AWS_ACCESS_KEY_ID
    - AWS_SECRET_ACCESS_KEY
    - AWS_SESSION_TOKEN
    - AWS_DEFAULT_REGION
    - AWS_ENDPOINT_URL

services:
  scheduler:
    image: curate
    build: .
    init: true
    command: dask scheduler --no-dashboard --dashboard-address 127.0.0.1:8787

  worker:
    <<: *curate
    command: dask worker tcp://scheduler:8786 --nthreads ${CORES:-2} --memory-limit 0 --no-dashboard
    depends_on: [scheduler]
    deploy:
      replicas: 2

  client:
    <<: *curate
    entrypoint: curate
    depends_on: [scheduler]
    profiles: [client]

volumes:
  models:
