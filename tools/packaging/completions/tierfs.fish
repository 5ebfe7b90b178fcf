# For tierfs and mount.tierfs. The words come from --help.

function __tierfs_commands
    tierfs --help | sed -nE '/^Subcommands:/I,$s/^  ([a-z-]+)(, [a-z]+)? +/\1\t/p'
end

function __tierfs_flags
    $argv --help 2>/dev/null | grep -oE '^ +-[-a-zA-Z, ]*' |
        grep -oE '(^| |,)--?[a-zA-Z][-a-z]*' | tr -d ', '
end

function __tierfs_mount_options
    mount.tierfs --help | sed -nE '/^Mount options:/,$s/^ +([a-z_]+=?)[^ ]* +/\1\t/p'
end

function __tierfs_wants_flag
    string match -q -- '-*' (commandline -ct)
end

complete -e -c tierfs -c mount.tierfs
complete -c tierfs -n __fish_use_subcommand -f -a '(__tierfs_commands)'
complete -c tierfs -n __tierfs_wants_flag -a '(__tierfs_flags (commandline -opc)[1..2])'
complete -c tierfs -n '__fish_seen_subcommand_from run' -s o -x \
    -a '(__fish_complete_list , __tierfs_mount_options)'
complete -c mount.tierfs -n __tierfs_wants_flag -a '(__tierfs_flags mount.tierfs)'
complete -c mount.tierfs -s o -x -a '(__fish_complete_list , __tierfs_mount_options)'
