# From the repository's root: docker build --build-context proto=proto --tag agent deploy/sidecars/agent
FROM docker.io/library/python:3.11-slim
RUN pip install --no-cache-dir grpcio==1.86.1 grpcio-tools==1.86.0
COPY --from=proto . /app/
COPY agent.py /app/
USER 65532:65532
CMD ["python", "/app/agent.py"]
