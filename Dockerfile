FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/muster && /opt/muster/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/muster /opt/muster
# Only /tmp and the audit folder are written. With volumes for both, the root file system can be read-only.
ENV PATH=/opt/muster/bin:$PATH PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["muster"]
