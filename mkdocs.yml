site_name: ancinet
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Five-minute start: index.md
  - Your own file:
      - Reading and writing: own-data.md
      - The path codec: paths.md
      - Models on your link: models.md
      - Training: training.md
      - Deployment: deployment.md
  - Comparing methods:
      - Tables and figures: comparing.md
      - Your own network: own-network.md
      - CLNet, STNet and TransNet: rivals.md
      - Generated channels: channels.md
  - 5G:
      - Precoders: precoders.md
      - The standard's codebooks: codebooks.md
      - Ranks and throughput: throughput.md
  - Moving users:
      - Memory and lost reports: moving.md
      - Prediction: prediction.md
      - CsiNet-LSTM: csinet-lstm.md
  - The paper:
      - Shipped and published models: results.md
      - Reproducing the paper: paper.md
      - What we assumed: assumptions.md
  - Reference:
      - Speed: speed.md
      - On a GPU: gpu.md
      - Platforms: platforms.md
      - File formats: formats.md
      - The path payload: path-payload.md
      - API: api.md
      - Architecture: architecture.md
