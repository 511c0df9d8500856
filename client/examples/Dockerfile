# Untested: it has not been built or run. From the top of the sources:
#   docker build -f client/examples/Dockerfile -t echod .
FROM debian:12 AS build
COPY . /src
RUN /src/bootstrap deb

FROM debian:12-slim
COPY --from=build /src/dist/echod_*.deb /packages/
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates /packages/*.deb \
    && rm -r /packages /var/lib/apt/lists/* && install -d -o echod /run/echod /var/lib/echod
USER echod
ENTRYPOINT ["echod", "--runtime-dir", "/run/echod", "--state-dir", "/var/lib/echod"]
