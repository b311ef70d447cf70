services:
  db:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: example
    healthcheck:
      test: pg_isready --host localhost
      start_period: 10m
      start_interval: 2s
  web:
    build: .
    environment:
      DATABASE_URL: postgresql://postgres:example@db
    ports:
      - 8000:8000
    depends_on:
      db:
        condition: service_healthy
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8000"]
      start_period: 10m
      start_interval: 2s
