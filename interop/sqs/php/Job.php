<?php

declare(strict_types=1);

final class Job
{
    public function __construct(public string $text)
    {
    }
}
