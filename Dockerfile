# The same image as scripts/image builds.
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends nftables iptables netbase ca-certificates
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package nodens && scripts/image-root target/release/nodens /image

FROM scratch
COPY --from=build /image /
ENV PATH=/bin
ENTRYPOINT ["/bin/nodens"]
CMD ["serve"]
