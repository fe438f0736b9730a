package main

import (
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status/logqueue"
)

// configureLog sets up the standard logger, which the NRI library uses too.
func configureLog(cfg *config.Config) {
	// Package config has checked it.
	level, _ := logrus.ParseLevel(cfg.LogLevel)
	logrus.SetLevel(level)
	// Without colours every value is quoted, so text from a pod stays on its line.
	logrus.SetFormatter(&logrus.TextFormatter{DisableColors: true})
	if cfg.LogFormat == "json" {
		logrus.SetFormatter(&logrus.JSONFormatter{})
	}
}

// shareRuntimesLog takes the standard error of a runtime that has started us, as it gives us none. On a host with
// no shell that is a log which can be read, and which the OS rotates. Where it is denied, --log-file remains.
// This can go once containerd keeps the output of its plugins, which 2.4 does not.
func shareRuntimesLog() {
	if os.Getenv(api.PluginSocketEnvVar) == "" {
		return
	}
	runtime, err := unix.PidfdOpen(os.Getppid(), 0)
	if err != nil {
		return
	}
	defer unix.Close(runtime)
	if log, err := unix.PidfdGetfd(runtime, unix.Stderr, 0); err == nil {
		_ = unix.Dup3(log, unix.Stderr, 0)
		unix.Close(log)
	}
}

// queueLog makes the standard logger one that neither blocks nor ends us, whatever its reader does.
func queueLog(cfg *config.Config) (*logqueue.Queue, error) {
	var output io.Writer = os.Stderr
	if cfg.LogFile != "" {
		// It stays open to the end, for the error that we may end with.
		file, err := os.OpenFile(cfg.LogFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
		if err != nil {
			return nil, problem.Wrap(err, "give --log-file a path in a writable directory")
		}
		output = file
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	queue := logqueue.New(output)
	logrus.SetOutput(queue)
	return queue, nil
}

func flushLog() {
	if queue, ok := logrus.StandardLogger().Out.(*logqueue.Queue); ok {
		queue.Flush()
	}
}
