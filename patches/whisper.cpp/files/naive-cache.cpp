#include "naive-cache.h"

#include "ggml-backend.h"
#include "ggml-decoder.h"
#include "ggml-impl.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <openvino/core/parallel.hpp>
#include <string_view>
#include <unordered_set>

static std::vector<size_t> hash_weights(const std::vector<const ggml_tensor *> & weights) {
    std::vector<size_t> hashes(weights.size());
    ov::parallel_for(weights.size(), [&](size_t i) {
        // An extracted quantized weight takes more than ggml_nbytes
        const size_t size = ggml_backend_buffer_get_alloc_size(weights[i]->buffer, weights[i]);
        hashes[i] = std::hash<std::string_view>{}({static_cast<const char *>(weights[i]->data), size});
    });
    return hashes;
}

naive_graph_key::naive_graph_key(const ggml_cgraph * cgraph) {
    append(cgraph->n_nodes);

    std::vector<const ggml_tensor *> weights;
    std::unordered_set<const ggml_tensor *> seen_weights;
    for (int i = 0; i < cgraph->n_nodes; i++) {
        ggml_tensor * node = cgraph->nodes[i];
        append_link(node);
        // Uses in later splits decide which nodes are outputs
        append(ggml_node_get_use_count(cgraph, i));
        for (int j = 0; j < GGML_MAX_SRC; j++) {
            if (node->src[j] != nullptr && GgmlOvDecoder::is_weight(node->src[j]) &&
                seen_weights.insert(node->src[j]).second) {
                weights.push_back(node->src[j]);
            }
        }
    }

    // The op cases also look at sources outside the graph, so `tensors` grows until it has all of them
    for (size_t i = 0; i < tensors.size(); i++) {
        for (ggml_tensor * src : tensors[i]->src) {
            append_link(src);
        }
    }

    // A tensor that is only viewed can be the result of an earlier graph, so its own sources may be gone
    for (size_t i = 0; i < tensors.size(); i++) {
        append_link(tensors[i]->view_src);
        append_tensor(tensors[i]);
    }

    // A constant shares the memory of its weight, so equal weights at another address need another model
    for (const ggml_tensor * weight : weights) {
        append(weight->data);
    }
    weight_hashes = hash_weights(weights);
}

void naive_graph_key::append_tensor(const ggml_tensor * tensor) {
    append(tensor->op);
    append(tensor->op_params);
    append(tensor->type);
    append(tensor->ne);
    append(tensor->nb);
    append(tensor->view_offs);
    append(tensor->flags);
    append(tensor->buffer != nullptr ? static_cast<int>(ggml_backend_buffer_get_usage(tensor->buffer)) : -1);
    structure.append(tensor->name, strlen(tensor->name) + 1);
}

void naive_graph_key::append_link(ggml_tensor * tensor) {
    if (tensor == nullptr) {
        append(SIZE_MAX);
        return;
    }
    const auto [it, is_new] = index_of.emplace(tensor, tensors.size());
    if (is_new) {
        tensors.push_back(tensor);
    }
    append(it->second);
}

std::shared_ptr<naive_model> naive_model_cache::find(const naive_graph_key & key) {
    std::lock_guard<std::mutex> lock(m_mutex);
    const auto it = std::find_if(m_entries.begin(), m_entries.end(), [&](const entry & e) {
        return e.structure == key.structure && e.weight_hashes == key.weight_hashes;
    });
    if (it == m_entries.end()) {
        return nullptr;
    }
    m_entries.splice(m_entries.begin(), m_entries, it);
    return it->model;
}

void naive_model_cache::insert(const naive_graph_key & key, std::shared_ptr<naive_model> model) {
    std::lock_guard<std::mutex> lock(m_mutex);
    // The same graph with weights that have been overwritten since
    m_entries.remove_if([&](const entry & e) { return e.structure == key.structure; });
    m_entries.push_front({key.structure, key.weight_hashes, std::move(model)});
    if (m_entries.size() > max_entries) {
        m_entries.pop_back();
    }
}

void naive_model_cache::clear() {
    std::lock_guard<std::mutex> lock(m_mutex);
    m_entries.clear();
}
