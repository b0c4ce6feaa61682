# From the repository's root: docker build -f deploy/Dockerfile -t metadata-assets .
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md /src/
COPY metadata_assets /src/metadata_assets
RUN pip install --no-cache-dir -c /src/constraints.txt '/src[postgres,celery,k8s]' \
    && rm -r /src \
    && useradd --create-home --uid 1000 ingestion

COPY recipes /opt/recipes
ENV METADATA_ASSETS_RECIPES=/opt/recipes METADATA_ASSETS_CONNECTORS=/opt/connectors
# The environments of the recipes' official sources and transformers, so that no run installs one.
RUN UV_NO_CACHE=1 metadata-assets connectors install /opt/recipes
USER 1000
WORKDIR /home/ingestion

# A code location that can reload, as the Flink graph needs. The same image runs `metadata-assets` and Celery workers.
EXPOSE 3030
CMD ["dagster", "code-server", "start", "--host", "0.0.0.0", "--port", "3030", "--module-name", "metadata_assets.definitions"]
