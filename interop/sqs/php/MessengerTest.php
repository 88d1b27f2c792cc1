<?php

declare(strict_types=1);

use PHPUnit\Framework\TestCase;
use Symfony\Component\EventDispatcher\EventDispatcher;
use Symfony\Component\Messenger\Bridge\AmazonSqs\Transport\AmazonSqsFifoStamp;
use Symfony\Component\Messenger\Bridge\AmazonSqs\Transport\AmazonSqsTransport;
use Symfony\Component\Messenger\Bridge\AmazonSqs\Transport\AmazonSqsTransportFactory;
use Symfony\Component\Messenger\Bridge\AmazonSqs\Transport\AmazonSqsXrayTraceHeaderStamp;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\EventListener\StopWorkerOnMessageLimitListener;
use Symfony\Component\Messenger\EventListener\StopWorkerOnTimeLimitListener;
use Symfony\Component\Messenger\Exception\TransportException;
use Symfony\Component\Messenger\Handler\HandlersLocator;
use Symfony\Component\Messenger\MessageBus;
use Symfony\Component\Messenger\Middleware\HandleMessageMiddleware;
use Symfony\Component\Messenger\Stamp\BusNameStamp;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Stamp\StampInterface;
use Symfony\Component\Messenger\Transport\Serialization\PhpSerializer;
use Symfony\Component\Messenger\Transport\Serialization\Serializer;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;
use Symfony\Component\Messenger\Worker;

/** Symfony Messenger against the server at SQS_ENDPOINT. This version speaks the query protocol. */
final class MessengerTest extends TestCase
{
    private const AWKWARD = "é 日本語 🚌 <a b=\"c\">&amp;</a> 1+1=2 100%\r\n\\";

    private string $queue;

    protected function setUp(): void
    {
        $this->queue = 'php-'.bin2hex(random_bytes(8));
    }

    public function testTheFirstSendCreatesTheQueue(): void
    {
        $withoutSetup = $this->transport(['auto_setup' => false]);
        try {
            self::send($withoutSetup, 'lost');
            self::fail('the queue should not exist');
        } catch (TransportException $error) {
            self::assertSame('AWS.SimpleQueueService.NonExistentQueue', $error->getPrevious()->getAwsCode());
        }

        self::send($this->transport(), self::AWKWARD);
        self::next($withoutSetup, self::AWKWARD);
    }

    public function testAckAndRejectBothRemoveAMessage(): void
    {
        $transport = $this->transport(['visibility_timeout' => 2, 'wait_time' => 1]);
        foreach (['ack', 'reject'] as $settle) {
            self::send($transport, $settle);
            $transport->$settle(self::next($transport, $settle));
        }
        self::assertNull(self::poll($transport, 3));
    }

    public function testAnUnsettledMessageComesBackAfterTheTransportsTimeout(): void
    {
        $transport = $this->transport(['visibility_timeout' => 2]);
        self::send($transport, 'again');
        $begun = microtime(true);
        self::next($transport, 'again');
        self::next($transport, 'again');
        self::assertGreaterThan(1.9, microtime(true) - $begun);
    }

    public function testTheCountIsOfVisibleMessages(): void
    {
        $transport = $this->transport(['buffer_size' => 1]);
        $transport->setup();
        self::assertSame(0, $transport->getMessageCount());
        foreach (range(1, 3) as $_) {
            self::send($transport, 'counted');
        }
        self::awaitCount($transport, 3);
        self::next($transport, 'counted');
        self::awaitCount($transport, 2);
    }

    public function testADelayedMessageComesLate(): void
    {
        $transport = $this->transport();
        $transport->setup();
        $begun = microtime(true);
        self::send($transport, 'late', new DelayStamp(2000));
        self::send($transport, 'prompt');
        self::next($transport, 'prompt');
        self::next($transport, 'late');
        self::assertGreaterThan(1.9, microtime(true) - $begun);
    }

    public function testStampsTravelAsAttributesWithTheJsonSerializer(): void
    {
        $transport = $this->transport([], Serializer::create());
        $trace = new AmazonSqsXrayTraceHeaderStamp('Root=1-5759e988-bd862e3fe1be46a994272793');
        self::send($transport, self::AWKWARD, new BusNameStamp('commands'), $trace);
        self::assertSame('commands', self::next($transport, self::AWKWARD)->last(BusNameStamp::class)->getBusName());
    }

    public function testAResetReleasesWhatWasFetchedAhead(): void
    {
        $transport = $this->transport(['visibility_timeout' => 600]);
        self::send($transport, 'twin');
        self::send($transport, 'twin');
        self::awaitCount($transport, 2);
        $transport->ack(self::next($transport, 'twin'));
        self::awaitCount($transport, 0);
        $transport->reset();
        self::next($this->transport(), 'twin');
    }

    public function testAWorkerHandlesAFifoQueueInOrderAndWithoutRepeats(): void
    {
        $this->queue .= '.fifo';
        $transport = $this->transport();
        foreach (['a', 'b', 'a', 'c', 'd'] as $text) {
            self::send($transport, $text, new AmazonSqsFifoStamp('group', $text));
        }

        $handled = [];
        $handler = function (Job $job) use (&$handled): void {
            $handled[] = $job->text;
        };
        $bus = new MessageBus([new HandleMessageMiddleware(new HandlersLocator([Job::class => [$handler]]))]);
        $events = new EventDispatcher();
        $events->addSubscriber(new StopWorkerOnMessageLimitListener(4));
        $events->addSubscriber(new StopWorkerOnTimeLimitListener(20));
        (new Worker(['sqs' => $transport], $bus, $events))->run(['sleep' => 10_000]);
        self::assertSame(['a', 'b', 'c', 'd'], $handled);
    }

    private function transport(array $options = [], ?SerializerInterface $serializer = null): AmazonSqsTransport
    {
        $endpoint = parse_url((string) getenv('SQS_ENDPOINT'));
        self::assertSame('127.0.0.1', $endpoint['host'] ?? null, 'run scripts/sqs-clients symfony');
        $dsn = sprintf(
            'sqs://%s:%s@127.0.0.1:%d/%s?sslmode=disable',
            getenv('AWS_ACCESS_KEY_ID'),
            getenv('AWS_SECRET_ACCESS_KEY'),
            $endpoint['port'],
            $this->queue,
        );

        return (new AmazonSqsTransportFactory())->createTransport($dsn, $options, $serializer ?? new PhpSerializer());
    }

    private static function send(AmazonSqsTransport $transport, string $text, StampInterface ...$stamps): void
    {
        $transport->send(new Envelope(new Job($text), $stamps));
    }

    private static function poll(AmazonSqsTransport $transport, int $seconds): ?Envelope
    {
        // Each get waits on a long poll, so this does not spin.
        for ($deadline = microtime(true) + $seconds; microtime(true) < $deadline;) {
            foreach ($transport->get() as $envelope) {
                return $envelope;
            }
        }

        return null;
    }

    /** Receives one message, which must have this text. */
    private static function next(AmazonSqsTransport $transport, string $text): Envelope
    {
        $envelope = self::poll($transport, 15);
        self::assertSame($text, $envelope?->getMessage()->text);

        return $envelope;
    }

    private static function awaitCount(AmazonSqsTransport $transport, int $count): void
    {
        for ($tries = 0; $tries < 150 && $transport->getMessageCount() !== $count; ++$tries) {
            usleep(100_000);
        }
        self::assertSame($count, $transport->getMessageCount());
    }
}
