// A real-time session of the graphics kernel's events. It writes no file.
namespace GpuWitness
{
    using System;
    using System.ComponentModel;
    using System.Runtime.InteropServices;
    using System.Threading;

    public sealed class Trace : IDisposable
    {
        const int Slots = 8, NameBytes = 4096;
        const uint Query = 0, Stop = 1, Flush = 3, Enable = 1, CaptureState = 2;
        const uint RealTime = 0x100, RawTime = 0x1000, Records = 0x10000000, Qpc = 1, TracedGuid = 0x20000;
        const uint Busy = 170, OpenFailed = 110;
        const ulong Keywords = 0x841;
        static Guid provider = new Guid("802EC45A-1E99-4B83-9920-87C98277BA9D");

        readonly EventCallback callback;  // a field, or it would be collected while Windows still calls it
        Mutex slot;
        string name;
        ulong session;
        Thread reader;
        bool running;

        public long EventsLost, BuffersLost;

        public Trace(Action<EventRecord> onEvent)
        {
            callback = pointer =>
            {
                var record = Block.Read<EventRecord>(pointer, 0);
                if (record.Provider == provider) onEvent(record);
            };
        }

        public void Start()
        {
            ClaimSlot();
            using (Block properties = Properties())
                Check(Win32.StartTraceW(out session, name, properties.Address));
            running = true;
            StartReader();
            Check(Win32.EnableTraceEx2(session, ref provider, Enable, 5, Keywords, 0, 5000, IntPtr.Zero));
            ListExistingObjects();
        }

        // After a loss, the picture of who owns what has to be drawn afresh.
        public void Drain()
        {
            long before = EventsLost + BuffersLost;
            Check(Control(name, Flush));
            Check(Control(name, Query));
            if (!reader.IsAlive) throw new InvalidOperationException("the trace's reader has ended");
            if (EventsLost + BuffersLost > before) ListExistingObjects();
        }

        // Returns when the last event has been handed on. Windows may take several seconds to say so.
        public void Finish()
        {
            running = false;
            Check(Control(name, Stop));
            if (!reader.Join(8000)) throw new TimeoutException("the trace's last events did not arrive");
        }

        public void Dispose()
        {
            if (running) Control(name, Stop);
            running = false;
            if (slot != null) Release(slot);
            slot = null;
        }

        // A session outlives its process, and a mutex does not. So a session whose mutex is free was left by a
        // crash, and one whose mutex is taken belongs to another observer at work.
        void ClaimSlot()
        {
            for (int index = 0; index < Slots; index++)
            {
                string candidate = "gpuwitness-" + index;
                Mutex mutex = TryLock(candidate);
                if (mutex == null) continue;
                Control(candidate, Stop);
                if (slot != null) { Release(mutex); continue; }
                slot = mutex;
                name = candidate;
            }
            EventsLost = BuffersLost = 0;
            if (slot == null) throw new Win32Exception((int)Busy);
        }

        static Mutex TryLock(string name)
        {
            Mutex mutex = null;
            try
            {
                mutex = new Mutex(false, @"Global\" + name);
                if (mutex.WaitOne(0)) return mutex;
                mutex.Dispose();
                return null;
            }
            catch (AbandonedMutexException) { return mutex; }
            catch (UnauthorizedAccessException) { return null; }  // another user's
        }

        static void Release(Mutex mutex)
        {
            mutex.ReleaseMutex();
            mutex.Dispose();
        }

        void StartReader()
        {
            // Windows may use both for as long as it reads, so they are never freed.
            var logfile = new Block(Marshal.SizeOf(typeof(TraceLogfile)));
            IntPtr loggerName = Marshal.StringToHGlobalUni(name);
            Marshal.StructureToPtr(new TraceLogfile
            {
                LoggerName = loggerName,
                Mode = RealTime | RawTime | Records,
                Callback = Marshal.GetFunctionPointerForDelegate(callback),
            }, logfile.Address, false);
            ulong consumer = Win32.OpenTraceW(logfile.Address);
            if (consumer == ulong.MaxValue) Check(OpenFailed);
            reader = new Thread(() =>
            {
                Win32.ProcessTrace(ref consumer, 1, IntPtr.Zero, IntPtr.Zero);
                Win32.CloseTrace(consumer);
            }) { IsBackground = true };
            reader.Start();
        }

        void ListExistingObjects()
        {
            Check(Win32.EnableTraceEx2(session, ref provider, CaptureState, 5, Keywords, 0, 5000, IntPtr.Zero));
        }

        uint Control(string sessionName, uint code)
        {
            using (Block block = Properties())
            {
                uint status = Win32.ControlTraceW(0, sessionName, block.Address, code);
                if (status != 0 || code == Flush) return status;
                var properties = Block.Read<TraceProperties>(block.Address, 0);
                EventsLost = properties.EventsLost;
                BuffersLost = (long)properties.LogBuffersLost + properties.RealTimeBuffersLost;
                return 0;
            }
        }

        static Block Properties()
        {
            int size = Marshal.SizeOf(typeof(TraceProperties));
            var block = new Block(size + NameBytes);
            Marshal.StructureToPtr(new TraceProperties
            {
                TotalSize = (uint)(size + NameBytes),
                Clock = Qpc,
                Flags = TracedGuid,
                BufferKilobytes = 64,
                MinimumBuffers = 256,
                MaximumBuffers = 1024,
                Mode = RealTime,
                FlushSeconds = 1,
                LoggerNameOffset = (uint)size,
            }, block.Address, false);
            return block;
        }

        static void Check(uint status)
        {
            if (status != 0) throw new Win32Exception((int)status);
        }
    }
}
