## Follows a user's plain file, and has the compiler compare each function's parameters with the declared arguments.
## The user's own macros may have any short name, so every name here starts with kw_.
<%! from kernelwright.gen.dialects.cuda import parameter_checks %>
#line 1 "the check of its arguments"
template <class kw_function> struct kw_count;
template <class... kw_all> struct kw_count<void(kw_all...)> { enum { kw_value = sizeof...(kw_all) }; };

template <int kw_at, class kw_function> struct kw_parameter { typedef void kw_type; };
template <class kw_first, class... kw_rest> struct kw_parameter<0, void(kw_first, kw_rest...)> {
    typedef kw_first kw_type;
};
template <int kw_at, class kw_first, class... kw_rest> struct kw_parameter<kw_at, void(kw_first, kw_rest...)>
    : kw_parameter<kw_at - 1, void(kw_rest...)> {};

// A float's kind is its bytes, and an integer's is minus its bytes. Other types, of the kind 0, are not checked.
template <class kw_other> struct kw_kind { enum { kw_value = 0 }; };
template <class kw_plain> struct kw_kind<const kw_plain> : kw_kind<kw_plain> {};
% for name in ("float", "double"):
template <> struct kw_kind<${name}> { enum { kw_value = sizeof(${name}) }; };
% endfor
% for name in ("short", "int", "long", "long long"):
template <> struct kw_kind<${name}> { enum { kw_value = -(int)sizeof(${name}) }; };
template <> struct kw_kind<unsigned ${name}> : kw_kind<${name}> {};
% endfor

// `kw_bytes` is 0 for an array.
template <class kw_given, int kw_bytes, int kw_wanted> struct kw_fits {
    enum { kw_value = sizeof(kw_given) == kw_bytes && kw_fits<kw_given *, 0, kw_wanted>::kw_value };
};
template <class kw_given, int kw_bytes, int kw_wanted> struct kw_fits<kw_given *, kw_bytes, kw_wanted> {
    enum { kw_found = kw_kind<kw_given>::kw_value, kw_value = !kw_bytes && (!kw_found || kw_found == kw_wanted) };
};
template <int kw_bytes, int kw_wanted> struct kw_fits<void, kw_bytes, kw_wanted> { enum { kw_value = true }; };

% for launch in launches:
<% checks, function = parameter_checks(dialect, launch), f"decltype({launch.function})" %>\
static_assert(kw_count<${function}>::kw_value == ${len(checks)},
    "${len(checks)} arguments are declared for ${launch.function}; list the kernel's own, in their order");
    % for check in checks:
static_assert(kw_fits<kw_parameter<${loop.index}, ${function}>::kw_type, ${check.bytes}, ${check.kind}>::kw_value,
    "argument ${loop.index + 1} of ${launch.function} is not as declared, ${check.declared}; "
    "correct its role, its dtype or its place among the arguments");
    % endfor
% endfor
