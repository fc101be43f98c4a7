site_name: fluidrl
use_directory_urls: false
hooks: [tools/site_hooks.py]
theme:
  name: material
  font: false # the default fonts come from another host
  features: [navigation.sections, content.code.copy]
extra_css: [site.css]
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - Home: index.md
  - Learn: [tutorial.md, own-agent.md, troubleshooting.md, from-sb3.md, migration.md]
  - Use:
      - training.md
      - environments.md
      - experiments.md
      - program-envs.md
      - simulators.md
      - offline.md
      - goals.md
      - recurrent.md
      - cluster.md
      - deploy.md
      - serving.md
  - Algorithms:
      - algorithms.md
      - algorithms/ppo.md
      - algorithms/dqn.md
      - algorithms/pqn.md
      - algorithms/sac.md
      - algorithms/actor-critic.md
      - algorithms/acer.md
      - algorithms/offline.md
      - algorithms/average-reward.md
      - multi-agent.md
      - world-model.md
  - Build:
      - programs.md
      - loop.md
      - adding-an-algorithm.md
      - building-blocks.md
      - modes.md
      - sequences.md
      - testing.md
  - Applications: [slates.md, channel-allocation.md]
  - Reference: [api.md, layers.md, results.md, performance.md, architecture.md, contributing.md]
