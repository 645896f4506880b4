# One file for every framework. The build context holds the lock and site/, the packages that
# uv installed from that lock on the host (hashes checked), so a build needs no package index.
ARG BASE_IMAGE=python:3.12-slim-bookworm
FROM ${BASE_IMAGE}
ARG MODULE
ENV PYTHONPATH=/opt/samestep/site PYTHONNOUSERSITE=1

# torch.compile needs a C++ compiler on a CPU. Without one, only compiled torch cells are lost.
RUN if [ "$MODULE" = torch ] && ! command -v g++; then \
      (apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*) \
      || echo "g++ could not be installed"; \
    fi \
    && (command -v python || ln -s "$(command -v python3)" /usr/local/bin/python)

COPY opt/ /opt/

# Without bytecode every import is seconds slower. Some wheels hold files that don't compile.
# A missing system library shows only on import.
RUN python3 -m compileall -qq -j 0 /opt/samestep/site; python3 -c "import numpy, $MODULE"
