# One image for all the services.
FROM python:3.12-slim
RUN useradd --create-home app && mkdir /data && chown app /data
WORKDIR /app
COPY requirements.txt ./
COPY vendor vendor
RUN pip install --no-cache-dir --requirement requirements.txt
COPY . .
USER app
ENV PYTHONUNBUFFERED=1
