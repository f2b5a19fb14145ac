# docker compose -f docker-compose.yml -f deploy/compose.cuda.yml up
services:
  groundglass:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
