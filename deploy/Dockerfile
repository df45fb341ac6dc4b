# From the repository's root:
#   docker buildx build --file deploy/Dockerfile --platform linux/amd64,linux/arm64 --tag IMAGE --push .

# The compiler runs natively and cross-compiles, since a release build under emulation is very slow.
FROM --platform=$BUILDPLATFORM rust:1.95-slim-trixie AS build
ARG TARGETARCH
RUN apt-get update \
    && apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH" \
    && rm -rf /var/lib/apt/lists/*
ENV CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=x86_64-linux-gnu-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
WORKDIR /source
COPY . .
# Without its default feature, `run`, the binary holds no call that changes a runtime.
RUN --mount=type=cache,id=podspan-crates-$TARGETARCH,target=/usr/local/cargo/registry \
    --mount=type=cache,id=podspan-target-$TARGETARCH,target=/source/target \
    case "$TARGETARCH" in \
        amd64) target=x86_64-unknown-linux-gnu ;; \
        arm64) target=aarch64-unknown-linux-gnu ;; \
        *) echo "cannot build for $TARGETARCH: choose linux/amd64 or linux/arm64" >&2; exit 1 ;; \
    esac \
    && rustup target add "$target" \
    && cargo build --release --locked --no-default-features --target "$target" \
    && cp "target/$target/release/podspan" /podspan

FROM gcr.io/distroless/cc-debian13:nonroot
LABEL org.opencontainers.image.title=podspan org.opencontainers.image.licenses=Apache-2.0
COPY LICENSE /usr/share/doc/podspan/LICENSE
COPY --from=build /podspan /usr/local/bin/podspan
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["/usr/local/bin/podspan"]
CMD ["watch"]
