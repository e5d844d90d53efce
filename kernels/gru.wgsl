// One GRU layer, as PyTorch defines it, from a zero state. Gates are in the order r, z, n:
//
//   r = sigmoid(W_ir x + b_ir + W_hr h + b_hr)
//   z = sigmoid(W_iz x + b_iz + W_hz h + b_hz)
//   n = tanh(W_in x + b_in + r * (W_hn h + b_hn))
//   h = (1 - z) * n + z * h
//
// Dispatch one workgroup for each batch item. Each invocation keeps one element of the state.

const MAX_HIDDEN = 256u;

const DONE = 0.0;
const REFUSED = 1.0;  // nothing else was written

struct Layer {
    inputs: u32,
    hidden: u32,
    length: u32,
    stride: u32,  // steps from one batch item to the next, in x and in y
    // Where each array starts in `data`, in elements.
    x: u32,       // [batch, stride, inputs]
    w_ih: u32,    // [3 * hidden, inputs]
    w_hh: u32,    // [3 * hidden, hidden]
    b_ih: u32,    // [3 * hidden]
    b_hh: u32,    // [3 * hidden]
    y: u32,       // [batch, stride, hidden]; steps past the length are left alone
    status: u32,  // [batch]
}

@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@group(0) @binding(1) var<uniform> layer: Layer;

var<workgroup> state: array<f32, MAX_HIDDEN>;

// One unit's element of each gate, where `size` elements lie between the gates.
fn gates(start: u32, size: u32) -> vec3f {
    return vec3f(data[start], data[start + size], data[start + 2u * size]);
}

// WGSL leaves an overflow undefined, and both functions are flat long before these bounds.
fn sigmoid(v: f32) -> f32 {
    return 1.0 / (1.0 + exp(-clamp(v, -30.0, 30.0)));
}

fn bounded_tanh(v: f32) -> f32 {
    return tanh(clamp(v, -15.0, 15.0));
}

fn next_state(unit: u32, x: u32) -> f32 {
    var from_x = gates(layer.b_ih + unit, layer.hidden);
    for (var k = 0u; k < layer.inputs; k++) {
        from_x += gates(layer.w_ih + unit * layer.inputs + k, layer.hidden * layer.inputs) * data[x + k];
    }
    var from_h = gates(layer.b_hh + unit, layer.hidden);
    for (var k = 0u; k < layer.hidden; k++) {
        from_h += gates(layer.w_hh + unit * layer.hidden + k, layer.hidden * layer.hidden) * state[k];
    }
    let r = sigmoid(from_x[0] + from_h[0]);
    let z = sigmoid(from_x[1] + from_h[1]);
    let n = bounded_tanh(from_x[2] + r * from_h[2]);
    return (1.0 - z) * n + z * state[unit];
}

@compute @workgroup_size(MAX_HIDDEN)
fn gru(@builtin(workgroup_id) item: vec3u, @builtin(local_invocation_index) unit: u32) {
    let refused = layer.hidden > MAX_HIDDEN || layer.length > layer.stride;
    if unit == 0u {
        data[layer.status + item.x] = select(DONE, REFUSED, refused);
    }
    if refused {
        return;
    }

    var h = 0.0;
    for (var t = 0u; t < layer.length; t++) {
        state[unit] = h;
        workgroupBarrier();
        if unit < layer.hidden {
            let position = item.x * layer.stride + t;
            h = next_state(unit, layer.x + position * layer.inputs);
            data[layer.y + position * layer.hidden + unit] = h;
        }
        workgroupBarrier();  // all have read the state before any replaces it
    }
}
