#!/bin/sh
# The mirage paper's experiments, on its models and data. It needs GPUs of 80 GB in all, and an estimated 256 GB of memory.
# Further options go to every report, such as --rewriter URL --rewriter-model gpt-4o-mini.
set -euf
for model in ${MODELS:-ovis-community/Ovis2.5-2B zai-org/GLM-4.6V-Flash Qwen/Qwen3-VL-32B-Instruct}; do
  GROUNDGLASS_MODEL=$model python -m training.report --paper mirage --mirage-label paper --reply-tokens 512 \
    --study-images 100000 --data ${DATA:-vqa-rad mmmu-pro:test medxpertqa:test microvqa} \
    --output "mirage-${model##*/}.html" "$@"
done
