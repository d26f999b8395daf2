# The same files as scripts/image puts in the image.
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package nodens
RUN bash -c 'source scripts/tools.sh && system=$(image_system "$(dpkg --print-architecture)") && \
    scripts/image-root target/release/nodens /image "$system"'

FROM scratch
COPY --from=build /image /
ENV PATH=/bin
ENTRYPOINT ["/bin/nodens"]
CMD ["serve"]
