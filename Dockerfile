FROM python:3.13-slim

WORKDIR /service
COPY pyproject.toml README.md /source/
COPY taskqueues /source/taskqueues
RUN pip install --no-cache-dir "/source[gateway]" && rm -r /source

COPY workers workers
COPY beat_schedule.py .

RUN useradd --system --uid 10001 service
USER service
ENV PYTHONUNBUFFERED=1
CMD ["taskqueues", "-A", "workers", "status"]
