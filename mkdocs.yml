site_name: ancinet
theme: readthedocs
nav:
  - Five-minute start: index.md
  - Channels: channels.md
  - Your own data: own-data.md
  - Models on your link: models.md
  - Training: training.md
  - Your own network: own-network.md
  - CLNet, STNet and TransNet: rivals.md
  - CsiNet-LSTM: csinet-lstm.md
  - Comparing methods: comparing.md
  - The path codec: paths.md
  - Precoders: precoders.md
  - Ranks and throughput: throughput.md
  - The standard's codebooks: codebooks.md
  - Moving users: moving.md
  - Prediction: prediction.md
  - Deployment: deployment.md
  - Results: results.md
  - On a GPU: gpu.md
  - Speed: speed.md
  - Platforms: platforms.md
  - What we assumed: assumptions.md
  - File formats: formats.md
  - API reference: api.md
  - Architecture: architecture.md
