#!/bin/sh
# The consistency paper's experiments, on its models and data. It needs a GPU of 24 GB, and an estimated 128 GB of memory.
# Further options go to every report, such as --ray 8, or --rewriter URL --rewriter-model gpt-5-nano.
set -euf
for model in ${MODELS:-Qwen/Qwen2-VL-7B-Instruct llava-hf/llava-1.5-7b-hf}; do
  GROUNDGLASS_MODEL=$model python -m training.report --paper consistency --study-images 1000 \
    --data ${DATA:-pope:test seed-bench:test vqav2:validation[:20000] gqa:testdev} \
    --output "consistency-${model##*/}.html" "$@"
done
