#pragma once

#include "ggml.h"

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <openvino/runtime/infer_request.hpp>
#include <string>
#include <unordered_map>
#include <vector>

// Everything that the model compiled for a naive graph depends on. Valid only as long as the graph is.
struct naive_graph_key {
    explicit naive_graph_key(const ggml_cgraph * cgraph);

    // The nodes and all that they derive from, in an order that depends only on the topology
    std::vector<ggml_tensor *> tensors;
    std::unordered_map<const ggml_tensor *, size_t> index_of;

    // Op, type, shape, strides, parameters, flags, name and sources of each tensor, and where the weights are.
    // Kept whole rather than hashed.
    std::string structure;

    // Weights are constants of the model, and can be overwritten without the backend being told
    std::vector<size_t> weight_hashes;

private:
    void append_tensor(const ggml_tensor * tensor);
    void append_link(ggml_tensor * tensor);

    template <typename T> void append(const T & value) {
        structure.append(reinterpret_cast<const char *>(&value), sizeof(value));
    }
};

// Refers to tensors by their index in naive_graph_key::tensors, so it can outlive the graph that it was made from
struct naive_model {
    std::mutex mutex;
    ov::InferRequest infer_request;
    std::vector<size_t> inputs;   // for each input port
    std::vector<size_t> outputs;  // for each output port
};

// The most recently used naive models
class naive_model_cache {
public:
    std::shared_ptr<naive_model> find(const naive_graph_key & key);
    void insert(const naive_graph_key & key, std::shared_ptr<naive_model> model);
    void clear();

private:
    // A model can hold a repacked copy of its weights, so few are kept
    static constexpr size_t max_entries = 32;

    struct entry {
        std::string structure;
        std::vector<size_t> weight_hashes;
        std::shared_ptr<naive_model> model;
    };

    std::mutex m_mutex;
    std::list<entry> m_entries;  // most recently used first
};
