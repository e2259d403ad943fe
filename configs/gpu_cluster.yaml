# A large survey on a running Dask cluster with GPUs. Every worker must see the same paths.
tiles:
  - data/**/*.fits.fz       # or a list, such as tiles.csv

compute:
  device: cuda              # an error, not a fallback, on a worker without a GPU
  scheduler: tcp://127.0.0.1:8786
  chunk_size: 8192          # a tile with a longer side is shared among workers

output:
  directory: results
  parquet: true
  check_images: none
