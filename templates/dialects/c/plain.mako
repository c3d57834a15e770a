## Follows a user's plain file: for each launch, a task that calls the user's function. The compiler checks the call.
#pragma GCC diagnostic error "-Wconversion"
#pragma GCC diagnostic error "-Wimplicit-function-declaration"
#pragma GCC diagnostic error "-Wincompatible-pointer-types"
#pragma GCC diagnostic error "-Wint-conversion"
#pragma GCC diagnostic ignored "-Wpointer-sign"
#pragma GCC diagnostic ignored "-Wsign-conversion"
% for call in calls:

static void kw_call${loop.index}(${", ".join(call.parameters(dialect))}) {
    (void)kw_task_number;
#line 1 "the arguments declared for ${call.launch.function}"
    ${call.launch.function}(${", ".join(call.arguments)});
}
% endfor
