mount.tierfs(8)

# NAME

mount.tierfs - mount a directory so that rewrites are absorbed in RAM

# SYNOPSIS

*mount.tierfs* [_SOURCE_] _DIR_ [*-sfnv*] [*-N* _NAMESPACE_] [*-o* _OPTIONS_]

*mount -t tierfs* _SOURCE_ _DIR_ [*-o* _OPTIONS_]

# DESCRIPTION

tierfs keeps saves in RAM, and flushes only the latest complete version of each file to the disk.
A power cut loses the saves since the last flush. Every orderly end flushes.

With one path, or the same path twice, it mounts in place, over the directory's own files. It
returns once the mount serves. A normal user can run it.

A process that is already inside the directory goes on writing beneath the mount. *mount.tierfs*
names each one. After *mount.tierfs .*, type *cd "$PWD"*. A file that such a process already has
open for writing, such as a log, stays current through the mount.

# FLAGS

*-o* _OPTIONS_
	Mount options, separated by commas. A later one wins.

*-s*
	Pass over unknown options after *-o*, and name them.

*-f*
	Check the options and that the paths are folders, and do not mount.

*-n*
	Do not add the mount to /run/mount/utab. See *UNMOUNTING*.

*-v*
	Say what is mounted where.

*-N* _NAMESPACE_
	Mount in the mount namespace of this pid, or of this file. Paths are looked up there.

*-t* _TYPE_
	Ignored. *mount*(8) may pass it.

*-h*, *--help*, *--version*
	Print that, and exit.

# MOUNT OPTIONS

*flush=*_TIME_
	The age of the oldest unflushed change at which a flush is due, or never. The default is 30m.

*idle=*_TIME_
	Flush when nothing was saved for this long, or never. It also applies with flush=never. The
	default, auto, is 10m, and longer while a job saves less often than that but more often than
	*flush*.

*ram=*_SIZE_
	The limit of the RAM tier, from 4 MiB: 2G, 512MiB, 25%. The default is a quarter of RAM. It is
	lowered to fit the cgroup and the tmpfs. The RAM tier also shrinks while memory is short.

*ramdir=*_DIR_
	A tmpfs folder in which tierfs makes its private one. The default is /dev/shm, and for root a
	tmpfs of its own that is mounted there, and that Linux 6.4 and later never swap. A sandboxed
	service gets none, since it would go with the sandbox.

*fsync=*_ram|disk_
	With disk, an fsync of a save flushes. The default is ram.

*keep=*_COUNT_
	Replaced versions of each file to keep on disk, up to 1,000. The default is 1.

*history=*_COUNT_
	Earlier savepoints of each job to keep in spare RAM, up to 1,000. The default is 3. With 0, no
	save is searched for NaNs either. See history.md.

*latest=*_PATTERN_
	A numbered series, such as checkpoint-\*, of which a flush writes only the newest complete member.
	*The others are deleted* when RAM is short, and at the unmount. It can be repeated; off, the
	default, clears it. See history.md.

*on_flush=*off
	Runs no command after flushes. Only a config file can name one. See history.md.

*budget=*_SIZE_
	The most that flushes may write in any 24 hours, from 1 MiB. The default is off.

*cold=*_DIR_
	The folder of the cold tier, on a hard disk or the network. The default is off.

*demote=*_TIME_
	Move a file that is unused for this long to the cold tier. The default is never.

*mirror=*_DIR_
	The folder of a second copy of everything. The default is off.

*config=*_FILE_
	A TOML file of these options, and of rules by path. commands.md has its syntax.

*log=*_FILE_
	Log to this file, outside the directory, and not to syslog.

*foreground*
	Stay in the foreground, and log to stderr.

*nokeeper*
	Do without the process that restarts a dead daemon under the live mount, and so without
	*tierfs upgrade*.

*allow_other*
	Let other users in, as the modes allow. Only the mount's owner and root can control it. A normal
	user needs user_allow_other in /etc/fuse.conf.

*ro*, *rw*
	A read-only mount recovers nothing, and writes nothing to the directory. The default is rw.

Letter case does not matter, and G, GB and GiB are all 2^30. A duration needs its unit (500ms, 90s,
1h30m, 2d), and is at least 100 ms. Write a comma in a value as \\, or put the value in double
quotes. A leading ~/ is $HOME, which sudo may change.

# OPTIONS OF EVERY FILESYSTEM

*exec*, *noexec*, *suid*, *nosuid*, *dev*, *nodev*
	As in *mount*(8). The defaults are exec, nosuid and nodev; suid and dev need root.

*sync*, *async*, *dirsync*
	With dirsync, a new folder or link, a rename and a removal are flushed before they return. With
	sync, so is each write, too: a save that replaces a file goes to the disk beside it, and takes
	its place at the close. Both change two defaults, to fsync=disk and idle=100ms, so that all else
	is flushed at the first pause. Few rewrites are absorbed then.

*nosymfollow*, *symfollow*
	As in *mount*(8). A normal user needs libfuse 3.17 for nosymfollow.

*shared*, *slave*, *private*, *unbindable*
	As in *mount*(8), also with r in front. They need root.

*context=*, *fscontext=*, *defcontext=*, *rootcontext=*
	SELinux labels, such as context="system_u:object_r:tmp_t:s0:c1,c2". Without SELinux they are
	left out. With it, they need root.

These are accepted and change nothing: the words for *mount*(8) and fstab, such as nofail, user,
comment= and x-\*; those about atime, such as strictatime and lazytime, since reading never changes
a time; and mand, iversion, silent and their opposites. remount is refused: *tierfs set* changes the
policy.

# UNMOUNTING

*umount* _DIR_ does what *tierfs unmount* does, through the helper /sbin/umount.fuse.tierfs. It
returns when the last flush is done. It fails with 32, and leaves the mount, if a flush fails or
the mount is busy.

For root's *umount* of an absolute path, *umount*(8) runs the helper only if the mount is in
/run/mount/utab, where root's mounts add themselves. With any other mount, that *umount* still waits
for a flush, but does not learn whether it worked, and the daemon exits a moment later.

*umount -l*, *-f* and *-i*, and *fusermount3 -u*, do not wait: the daemon flushes after they return.
SIGTERM, SIGINT, SIGHUP and SIGQUIT make it flush and unmount. It ignores SIGUSR1, SIGUSR2 and
SIGALRM, and under nohup SIGHUP. They may go to the daemon or to its keeper.

After SIGKILL or a crash, the keeper starts another daemon, and programs go on. *mount.tierfs* then
succeeds once more on that directory, and gives the mount its options. See restarts.md.

# EXIT STATUS

0 once it serves; 1 for bad usage or a bad option; 2 for a system error; 32 if it cannot mount. With
foreground, 32 also says that the last flush failed.

# SEE ALSO

*tierfs*(1), *mount*(8), and the manual in share/doc/tierfs/docs: install.md for fstab, systemd, Docker
and WSL2, policy.md for rules and tiers, recovery.md for what to do after a failure.
