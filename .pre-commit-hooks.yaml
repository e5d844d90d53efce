# To name a registry: args: [-r, patches/whisper.cpp, check]
- id: patchkit-check
  name: patchkit check
  description: Every hunk fits and belongs to a patch, and the tree has no edit that no hunk explains.
  language: python
  entry: patchkit
  args: [check]
  pass_filenames: false
  always_run: true
