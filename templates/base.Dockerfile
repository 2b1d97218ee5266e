FROM debian:trixie-slim
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update && apt-get install -y --no-install-recommends \
        build-essential ca-certificates curl git iproute2 less nodejs npm openssh-client procps \
        python-is-python3 python3 python3-dev python3-pip python3-venv sudo unzip xz-utils \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
RUN <<END
set -e
useradd --create-home --uid 1000 --shell /bin/bash user
cat >/etc/sudoers.d/user <<RULES
user ALL=(ALL:ALL) NOPASSWD: ALL
Defaults env_keep += "DEBIAN_FRONTEND NODE_* NPM_CONFIG_* PIP_* REQUESTS_CA_BUNDLE SSL_CERT_FILE"
RULES
chmod 440 /etc/sudoers.d/user
END
# `pip install` and `npm install -g` then work for `user`, into the home folder.
ENV LANG=C.UTF-8 PATH=/home/user/.local/bin:$PATH PIP_BREAK_SYSTEM_PACKAGES=1 npm_config_prefix=/home/user/.local
USER user
WORKDIR /home/user
