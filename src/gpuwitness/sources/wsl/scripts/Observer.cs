// Forwards raw facts as numbered JSON lines, which messages.py describes. It judges nothing.
// Commands come on stdin: "tick", "untrace", "stop". The end of stdin stops the trace too.
namespace GpuWitness
{
    using System;
    using System.Collections.Generic;
    using System.ComponentModel;
    using System.Diagnostics;
    using System.IO;
    using System.Runtime.InteropServices;
    using System.Text;

    public sealed class Observer
    {
        const int ProcessStarted = 471;

        readonly TextWriter output = new StreamWriter(Console.OpenStandardOutput(), Encoding.ASCII, 1 << 16);
        readonly List<int> wanted = new List<int>();
        readonly Readings readings = new Readings();
        Trace trace;
        long sequence, countedAt;
        volatile bool hasNewProcess;

        // The arguments are the ids of the events to forward.
        public static void Run(string[] arguments)
        {
            Console.CancelKeyPress += (sender, press) => press.Cancel = true;  // Ctrl-C is meant for the job
            var observer = new Observer();
            foreach (string id in arguments) observer.wanted.Add(int.Parse(id));
            try { observer.Serve(); }
            finally { observer.DropTrace(); }
        }

        void Serve()
        {
            int error = StartTrace();
            Send("hello", "\"frequency\":" + Stopwatch.Frequency + ",\"trace_error\":" + error
                + ",\"adapters\":" + Readings.Adapters());
            for (string command; (command = Console.In.ReadLine()) != null;)
            {
                if (command == "untrace") { DropTrace(); continue; }
                Tick(command == "stop");
                if (command == "stop") return;
            }
        }

        int StartTrace()
        {
            trace = new Trace(Forward);
            try { trace.Start(); }
            catch (Win32Exception refusal)
            {
                DropTrace();
                return refusal.NativeErrorCode;
            }
            return 0;
        }

        void DropTrace()
        {
            if (trace != null) trace.Dispose();
            trace = null;
        }

        void Tick(bool last)
        {
            long now = Stopwatch.GetTimestamp();
            Send("clock", "");
            if (trace != null && !last) trace.Drain();
            bool due = last || countedAt == 0 || now - countedAt >= Stopwatch.Frequency;
            if (due)
            {
                countedAt = now;
                Send("counters", readings.Counters());
            }
            if (trace != null && last) trace.Finish();  // after the counters, or they would show work that it cannot
            if (due || hasNewProcess)
            {
                hasNewProcess = false;
                Send("names", Readings.Names());
            }
            Send("tally", trace == null ? ""
                : "\"events_lost\":" + trace.EventsLost + ",\"buffers_lost\":" + trace.BuffersLost);
        }

        void Forward(EventRecord record)
        {
            if (!wanted.Contains(record.Id)) return;
            if (record.Id == ProcessStarted) hasNewProcess = true;
            var payload = new byte[record.PayloadLength];
            if (payload.Length > 0) Marshal.Copy(record.Payload, payload, 0, payload.Length);
            // An exception must not unwind through Windows. If the pipe has closed, stdin ends as well.
            try
            {
                Write("event", record.Time, "\"id\":" + record.Id + ",\"version\":" + record.Version
                    + ",\"payload\":\"" + Convert.ToBase64String(payload) + "\"");
            }
            catch (IOException) { }
        }

        void Send(string type, string fields)
        {
            Write(type, Stopwatch.GetTimestamp(), fields);
            lock (output) output.Flush();
        }

        void Write(string type, long time, string fields)
        {
            lock (output)
                output.Write("{\"type\":\"" + type + "\",\"sequence\":" + sequence++ + ",\"qpc\":" + time
                    + (fields == "" ? "" : ",") + fields + "}\n");
        }
    }
}
