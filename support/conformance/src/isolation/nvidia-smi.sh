#!/bin/sh
# Answers for the GPUs in /etc/simulated-gpus.
if [ $# = 0 ]; then
  echo "| NVIDIA-SMI 570.86.15    Driver Version: 570.86.15    CUDA Version: 12.8    |"
  cat /etc/simulated-gpus
elif [ "$*" = "--query-gpu=index,name,memory.total,memory.free,utilization.gpu --format=csv,noheader,nounits" ]; then
  sed "s/\$/, 0/" /etc/simulated-gpus
else
  echo "the simulated nvidia-smi does not know: $*" >&2
  exit 2
fi
