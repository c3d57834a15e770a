## Follows a user's plain file. A binary is cached under its source, so with these lines one that passed the check of
## its signature is never loaded for other arguments.
% for launch in launches:
/* Launched as ${launch.function}(${", ".join(dialect.parameters(launch.args, launch.writes))}) */
% endfor
