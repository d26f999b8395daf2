# The same image as scripts/image builds.
# Debian 13 for its nft: scripts/image-root says why.
FROM rust:1.95-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends nftables iptables netbase ca-certificates
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package nodens && scripts/image-root target/release/nodens /image

FROM scratch
COPY --from=build /image /
ENV PATH=/bin
ENTRYPOINT ["/bin/nodens"]
CMD ["serve"]
