#include "regroup_gemm_adds.h"

#include <openvino/op/add.hpp>
#include <openvino/op/constant.hpp>
#include <openvino/op/convert.hpp>
#include <openvino/op/matmul.hpp>
#include <openvino/pass/pattern/op/wrap_type.hpp>

namespace opp = ov::pass::pattern;

namespace ov {
namespace frontend {
namespace ggml {
namespace pass {

namespace {
// Nothing is fused across a value that has other consumers
template <typename T> bool is_fusable(const ov::Output<ov::Node> & value) {
    return ov::is_type<T>(value.get_node()) && value.get_target_inputs().size() == 1;
}

bool is_matmul(const ov::Output<ov::Node> & value) {
    return is_fusable<ov::op::v0::MatMul>(value) ||
           (is_fusable<ov::op::v0::Convert>(value) && is_matmul(value.get_node()->input_value(0)));
}

// One constant per output channel becomes the GEMM's own bias, not a post-op
bool is_bias(const ov::Output<ov::Node> & value) {
    return ov::is_type<ov::op::v0::Constant>(value.get_node()) && !value.get_shape().empty() &&
           ov::shape_size(value.get_shape()) == value.get_shape().back();
}

bool is_gemm(const ov::Output<ov::Node> & value) {
    if (!is_fusable<ov::op::v1::Add>(value)) {
        return is_matmul(value);
    }
    const auto terms = value.get_node()->input_values();
    return (is_matmul(terms[0]) && is_bias(terms[1])) || (is_bias(terms[0]) && is_matmul(terms[1]));
}
}  // namespace

RegroupGemmAdds::RegroupGemmAdds() {
    const auto callback = [this](opp::Matcher & m) {
        const auto outer = m.get_match_root();
        for (size_t i = 0; i < 2; i++) {
            const auto sum = outer->input_value(i);
            if (!is_fusable<ov::op::v1::Add>(sum) || is_gemm(sum)) {
                continue;
            }
            const auto inner = sum.get_node_shared_ptr();
            for (size_t j = 0; j < 2; j++) {
                if (!is_gemm(inner->input_value(j))) {
                    continue;
                }
                // Swap the terms in place. Replaced nodes would live on in the tensor map, and count as consumers.
                const auto gemm = inner->input_value(j);
                inner->input(j).replace_source_output(outer->input_value(1 - i));
                outer->input(1 - i).replace_source_output(gemm);
                inner->validate_and_infer_types();
                // It can now be the second add after another GEMM
                register_new_node(inner);
                return true;
            }
        }
        return false;
    };

    register_matcher(
        std::make_shared<opp::Matcher>(opp::wrap_type<ov::op::v1::Add>(), "ov::frontend::ggml::pass::RegroupGemmAdds"),
        callback);
}

}  // namespace pass
}  // namespace ggml
}  // namespace frontend
}  // namespace ov
