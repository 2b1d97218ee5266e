FROM base
USER root
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update && apt-get install -y --no-install-recommends \
        chromium fonts-liberation libnss3-tools \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
# Chromium's own sandbox needs namespaces, which a sandbox may not make. It also has certificates of its own.
COPY <<'END' /etc/chromium.d/stockade
export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"
if [ ! -e "$HOME/.pki/nssdb" ] && mkdir -p "$HOME/.pki/nssdb"; then
    certutil -d "sql:$HOME/.pki/nssdb" -N --empty-password
    for file in /usr/local/share/ca-certificates/*.crt; do
        certutil -d "sql:$HOME/.pki/nssdb" -A -t C,, -n "$file" -i "$file"
    done
fi
END
USER user
