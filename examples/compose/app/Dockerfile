FROM python:3.13-slim
RUN pip install psycopg[binary]
COPY server.py .
CMD ["python3", "server.py"]
