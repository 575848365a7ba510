# Any image with Rust, a C compiler and a static C library.
ARG BASE=rust:1.95-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked \
    && install -D target/release/pod-checkpointer /image/usr/local/bin/pod-checkpointer \
    && ln -s /usr/local/bin/pod-checkpointer /image/checkpoint

FROM scratch
COPY --from=build /image /
ENTRYPOINT ["/usr/local/bin/pod-checkpointer"]
