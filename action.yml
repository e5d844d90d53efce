name: patchkit
description: Checks a registry of patches, with annotations, or sweeps a pull request's changes to ggml.

inputs:
  registry:
    description: The registry's folder, or several, one a line. By default, the one under patches/.
    default: ""
  applied:
    description: Whether the committed tree must be up to date too.
    default: "false"
  strict:
    description: Whether warnings fail too.
    default: "false"
  allow-parked:
    description: Whether a parked patch is only a warning.
    default: "false"
  sweep:
    description: Whether to sweep the pull request's changes to ggml, and check no registry.
    default: "false"
  sweep-flags:
    description: More flags for `patchkit sweep`, such as --allow-unreached.
    default: ""
  extra:
    description: What to install for a sweep, which is verify, or cuda for the CUDA backend.
    default: verify

runs:
  using: composite
  steps:
    - name: Install patchkit
      shell: bash
      env:
        EXTRA: ${{ inputs.sweep == 'true' && inputs.extra || '' }}
      run: |
        python3 -m venv "$RUNNER_TEMP/patchkit"
        bin="$RUNNER_TEMP/patchkit/bin"
        [ -d "$bin" ] || bin="$RUNNER_TEMP/patchkit/Scripts"
        "$bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH${EXTRA:+[$EXTRA]}"
        echo "PATCHKIT=$bin/patchkit" >> "$GITHUB_ENV"

    - name: Check or sweep
      shell: bash
      env:
        REGISTRIES: ${{ inputs.registry }}
        APPLIED: ${{ inputs.applied }}
        STRICT: ${{ inputs.strict }}
        ALLOW_PARKED: ${{ inputs.allow-parked }}
        SWEEP: ${{ inputs.sweep }}
        SWEEP_FLAGS: ${{ inputs.sweep-flags }}
      run: |
        case "${SWEEP:-false}" in
          true)
            [ -n "${GITHUB_BASE_REF:-}" ] || { echo "::error::sweep needs a pull request"; exit 2; }
            read -r -d '' -a flags <<< "${SWEEP_FLAGS:-}" || true
            exec "$PATCHKIT" sweep --git . "origin/$GITHUB_BASE_REF...HEAD" "${flags[@]}" ;;
          false) ;;
          *) echo "::error::sweep must be true or false"; exit 2 ;;
        esac
        check=(check)
        for flag in "applied=$APPLIED" "strict=${STRICT:-false}" "allow-parked=${ALLOW_PARKED:-false}"; do
          case "${flag#*=}" in
            true) check+=("--${flag%%=*}") ;;
            false) ;;
            *) echo "::error::${flag%%=*} must be true or false"; exit 2 ;;
          esac
        done
        status=0
        [[ "$REGISTRIES" = *[![:space:]]* ]] || REGISTRIES=""  # or blank lines alone would check nothing
        while IFS= read -r registry; do
          [ -n "$registry" ] || [ -z "$REGISTRIES" ] || continue
          "$PATCHKIT" ${registry:+"--registry=$registry"} "${check[@]}" || status=$?
        done <<< "$REGISTRIES"
        exit "$status"
