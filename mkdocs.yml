site_name: pl_gans
site_description: Fast, resumable GANs for PyTorch Lightning
strict: true
use_directory_urls: false
exclude_docs: hooks.py
hooks: [docs/hooks.py]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

theme: {name: readthedocs, highlightjs: false, titles_only: true}

extra_css: [style.css]
markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            show_if_no_docstring: false
            merge_init_into_class: true
            members_order: source
            filters: ["!^_", "!^on_"]

nav:
  - Home: index.md
  - Guides:
      - Data: data.md
      - Speech: speech.md
      - Fonts: fonts.md
      - Training and resuming: training.md
      - Evaluation: evaluation.md
      - Using a trained model: using.md
      - Devices: devices.md
      - Speed: speed.md
      - Results: results.md
      - Contributing: contributing.md
  - How to:
      - Draw more images of each class: classes.md
      - Fine-tune imported weights: fine-tuning.md
      - Make a font from your handwriting: handwriting.md
      - Use your own network or loss: own-parts.md
      - Write your own GAN: own-gan.md
      - Run a sweep: sweep.md
      - Train on a cluster: cluster.md
  - Families:
      - FastGAN: fastgan.md
      - Projected GAN: projected-gan.md
      - StyleGAN2: stylegan2.md
      - DCGAN and WGAN-GP: dcgan.md
      - SinGAN: singan.md
      - pix2pix: pix2pix.md
      - CycleGAN: cyclegan.md
      - StarGAN: stargan.md
      - SRGAN: srgan.md
      - Real-ESRGAN: real-esrgan.md
      - CSD: csd.md
      - DAMSM and AttnGAN: attngan.md
      - DM-Font: dmfont.md
      - LF-Font: lffont.md
      - MX-Font: mxfont.md
      - CycleGAN-VC: cyclegan-vc.md
      - AdaIN-VC: adain-vc.md
      - HiFi-GAN: hifigan.md
  - Reference:
      - Modules: api/modules.md
      - Tasks: api/tasks.md
      - GANModule: api/core.md
      - DataModules: api/data.md
      - Callbacks: api/callbacks.md
      - Building blocks: api/blocks.md
