FROM base
USER root
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update && apt-get install -y --no-install-recommends \
        python3-matplotlib python3-openpyxl python3-pandas \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
USER user
# Builds the font cache, which would otherwise delay every sandbox's first plot.
RUN python3 -c "import matplotlib.font_manager"
