# Any image with Python 3.11 or later, and pip.
ARG BASE=python:3.13-slim

FROM $BASE AS build
WORKDIR /src
COPY pyproject.toml README.md requirements-dev.txt ./
COPY labelprop labelprop
RUN python -m venv --without-pip /opt/labelprop \
 && python -m pip --python /opt/labelprop/bin/python install --no-cache-dir --constraint requirements-dev.txt .

FROM $BASE
# The official image has no bytecode for the standard library, and on a read-only root every start would compile it anew.
RUN python -m compileall -q -x '/(site-packages|tests?|idlelib|lib2to3)/' \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/labelprop /opt/labelprop
ENV PATH=/opt/labelprop/bin:$PATH
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["labelprop"]
CMD ["--help"]
