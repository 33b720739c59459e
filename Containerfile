# BUILDER requires Rust 1.100 and a C compiler. BASE requires libgcc and a glibc at least as new as BUILDER's.
ARG BUILDER=docker.io/library/rust:1.100-bookworm
ARG BASE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path crates/landfall --root /out

FROM ${BASE}
LABEL org.opencontainers.image.title="Landfall" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/bin/landfall /usr/local/bin/landfall
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/landfall"]
CMD ["--help"]
