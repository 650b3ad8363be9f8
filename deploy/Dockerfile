# From the repository's root:  docker build -f deploy/Dockerfile -t gymwire:0.1.0 .

# Any Debian or Ubuntu image with Python 3.11 or later and its venv module.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
# Extras of pyproject.toml, separated by commas, such as mujoco,atari,games.
ARG EXTRAS=render
WORKDIR /source
COPY . .
# Slots move only between equal simulator versions, so two builds must get the same ones.
RUN python3 -m venv /opt/gymwire \
 && /opt/gymwire/bin/pip install --no-cache-dir --constraint requirements/dev.txt ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE}
# Debian packages that environments need, such as libosmesa6 to render MuJoCo.
ARG SYSTEM_PACKAGES=""
RUN apt-get update \
 && apt-get install --yes --no-install-recommends tini ${SYSTEM_PACKAGES} \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --home-dir /tmp --no-create-home --shell /usr/sbin/nologin gymwire
COPY --from=build /opt/gymwire /opt/gymwire
# gRPC would otherwise write each failed TLS handshake into the log, in a format of its own.
ENV PATH=/opt/gymwire/bin:/usr/local/bin:/usr/bin:/bin \
    HOME=/tmp \
    PYTHONUNBUFFERED=1 \
    GRPC_VERBOSITY=ERROR \
    GYMWIRE_HOST=0.0.0.0 \
    GYMWIRE_DIRECT_PORT=50053
# A number, because Kubernetes cannot tell whether a name is root.
USER 10001:10001
# gRPC, and the direct port. The server tells clients the second number, so publish it unchanged.
EXPOSE 50051 50053
# tini hands SIGTERM on, and reaps whatever a killed worker's environments leave behind.
ENTRYPOINT ["tini", "-s", "--", "gymwire"]
CMD ["serve"]
