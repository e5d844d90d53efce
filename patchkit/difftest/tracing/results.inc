
// Follows hook.inc. It sums up what each graph leaves, for results.py. That moves no memory, so an unwatched run can do it too.
#include <cmath>
#include <fcntl.h>

namespace patchkit {

static const char * const results_file = getenv("PATCHKIT_TRACE_RESULTS");
static thread_local bool is_recording = false;

static uint64_t chained(uint64_t sum, uint64_t next) { return (sum ^ next) * 6364136223846793005 + 1442695040888963407; }

// The norm of its values, and their sum with random weights, which rounding hardly moves. What cannot round is hashed.
static std::string summary(const ggml_tensor * it) {
    const std::string bytes = bytes_of(it);
    const size_t size = ggml_type_size(it->type), blocks = it->ne[0] / ggml_blck_size(it->type);
    const auto to_float = ggml_get_type_traits(it->type)->to_float;
    std::vector<char> row(blocks * size);
    std::vector<float> values(to_float || it->type == GGML_TYPE_F32 ? it->ne[0] : 0);
    uint64_t exact = hash((const char *) it->ne, sizeof it->ne), random = 0;
    double squares = 0, sum = 0;
    for (int64_t number = 0; number < ggml_nrows(it); number++) {
        const int64_t matrix = number / it->ne[1];
        const char * from = &bytes[number % it->ne[1] * it->nb[1] + matrix % it->ne[2] * it->nb[2] + matrix / it->ne[2] * it->nb[3]];
        for (size_t i = 0; i < blocks; i++) memcpy(&row[i * size], from + i * it->nb[0], size);
        if (values.empty()) exact = chained(exact, hash(row.data(), row.size()));
        else if (to_float) to_float(row.data(), values.data(), values.size());
        else memcpy(values.data(), row.data(), row.size());
        for (const double value : values) {
            const double weight = (int64_t) (random = chained(random, 0)) * 0x1p-63;
            if (std::isfinite(value)) squares += value * value, sum += value * (weight + std::copysign(1, weight));
            else exact = chained(exact, random + (value > 0) - (value < 0));
        }
    }
    const auto bits = [](double value) { uint64_t it; return memcpy(&it, &value, 8), word(it); }; // printf follows the locale
    return std::string(ggml_op_desc(it)) + " " + ggml_type_name(it->type) + " " + name_of(it) + word(exact) + bits(std::sqrt(squares)) + bits(sum);
}

static ggml_status recorded(const whole_graph & whole, std::vector<ggml_backend_t> backends, const std::function<ggml_status()> & compute) {
    if (!results_file || is_inside || is_recording) return compute();
    const scoped recording(is_recording, true);
    const auto viewed = [](const ggml_tensor * it) { while (is_view(it)) it = it->src[0]; return it; };
    const auto nodes = computed(whole.graph);
    const std::map<const ggml_tensor *, const ggml_tensor *> originals(whole.copies.begin(), whole.copies.end());
    std::set<const ggml_tensor *> read, known(nodes.begin(), nodes.end());
    uint64_t inputs = 0;
    for (ggml_backend_t it : backends) ggml_backend_synchronize(it);
    for (const ggml_tensor * node : nodes) {
        const scoped inside(is_inside, true);
        inputs = chained(inputs, hash((const char *) node->op_params, sizeof node->op_params));
        for (const ggml_tensor * it : node->src) {
            if (!it || it == node) continue;
            it = originals.count(it) ? originals.at(it) : it;
            read.insert(viewed(it));
            if (it = it->view_src ? it->view_src : it; known.insert(it).second) inputs = chained(inputs, hash(it, {}));
        }
    }
    const ggml_status status = compute();
    const scoped inside(is_inside, true);
    for (ggml_backend_t it : backends) ggml_backend_synchronize(it);
    std::string text;
    for (const ggml_tensor * it : nodes) {
        const bool is_result = it->flags & GGML_TENSOR_FLAG_OUTPUT || !read.count(it);
        if (is_result && status == GGML_STATUS_SUCCESS && is_readable(it)) text += summary(it) + word(inputs) + word(parts.load()) + "\n";
    }
    const int file = open(results_file, O_WRONLY | O_APPEND);
    if (write(file, text.data(), text.size()) != (ssize_t) text.size()) lost();
    close(file);
    return status;
}

} // namespace patchkit
