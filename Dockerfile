FROM python:3.14-slim-bookworm AS build
# PyTorch's standard build runs on a CPU and on CUDA. For a much smaller image that runs on a CPU only, add the
# `--index-url` that PyTorch's installation page gives for it.
ARG TORCH="torch==2.16.0"
RUN python -m venv /opt/groundglass && /opt/groundglass/bin/pip install --no-cache-dir $TORCH
COPY . /source
RUN /opt/groundglass/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[tracing]"

FROM python:3.14-slim-bookworm
RUN useradd --uid 10001 --home-dir /data --no-create-home groundglass && install -d -o 10001 -m 700 /data
COPY --from=build /opt/groundglass /opt/groundglass
ENV PATH=/opt/groundglass/bin:$PATH GROUNDGLASS_DATA_DIR=/data HF_HOME=/data/huggingface HF_HUB_DISABLE_TELEMETRY=1
USER 10001
VOLUME /data
EXPOSE 8000
# The first start downloads the model.
HEALTHCHECK --start-period=15m CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz')"]
ENTRYPOINT ["groundglass"]
CMD ["serve", "--host", "0.0.0.0"]
