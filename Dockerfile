FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml README.md requirements-dev.txt ./
COPY labelprop labelprop
RUN python -m venv --without-pip /opt/labelprop \
 && python -m pip --python /opt/labelprop/bin/python install --no-cache-dir --constraint requirements-dev.txt .

FROM python:3.13-slim
COPY --from=build /opt/labelprop /opt/labelprop
ENV PATH=/opt/labelprop/bin:$PATH
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["labelprop"]
CMD ["--help"]
