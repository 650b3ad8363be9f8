# Your own environments on top of the server:  docker build -t my-envs:1 deploy/own-envs
ARG GYMWIRE_IMAGE=gymwire:0.1.0
FROM ${GYMWIRE_IMAGE}
USER root
COPY . /source
RUN pip install --no-cache-dir /source && rm -r /source
USER 10001:10001
ENV GYMWIRE_IMPORTS=my_envs
